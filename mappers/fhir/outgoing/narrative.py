"""A result's narrative, as FHIR's XHTML."""

from datetime import tzinfo
from html import escape

from mappers.fhir.outgoing.elements import Json, line
from mappers.prediction import Prediction, Risk
from mappers.wording import finding, paragraphs


def narrative(prediction: Prediction, risks: tuple[Risk, ...], zone: tzinfo) -> Json:
    before, after = paragraphs(prediction, risks, zone)
    items = "".join(_tagged("li", finding(risk)) for risk in risks)
    listing = "ol" if prediction.shape == "multiclass" else "ul"
    parts = [
        _tagged("h3", prediction.title),
        *(_tagged("p", text) for text in before),
        f"<{listing}>{items}</{listing}>" if items else "",
        *(_tagged("p", text) for text in after),
    ]
    return {"status": "generated", "div": f'<div xmlns="http://www.w3.org/1999/xhtml">{"".join(parts)}</div>'}


def _tagged(tag: str, text: str) -> str:
    return f"<{tag}>{escape(line(text), quote=False)}</{tag}>"
