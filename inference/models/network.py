"""A neural model: a text encoder and a lab encoder, either of which may be absent, a fusion and a head."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from inference.design import Design
from inference.inputs import Floats
from inference.models import Files, Precision, TextFeatures
from inference.models.forest import Forests
from inference.models.hardware import best_device
from inference.models.labs import Leaves, value_encoder
from inference.models.parts import FUSED_WIDTH, LabEncoder, LabFeatures, TextEncoder, dense_layers
from inference.models.scaling import Scaling
from inference.models.vocabulary import Vocabulary
from inference.models.words import word_encoder
from inference.phrases import Span


class Network(nn.Module):
    prior: Tensor

    def __init__(
        self, text: TextEncoder | None, labs: LabEncoder | None, design: Design, prior: Floats
    ) -> None:
        super().__init__()
        self.design = design
        self.text = text
        self.labs = labs
        self.register_buffer("prior", torch.tensor(prior).float())
        # What stands for the text of a row that has none.
        self.absent = nn.Parameter(torch.zeros(text.width if text else 0))
        self._attentive = design.fusion == "attentive" and text is not None and labs is not None
        width = sum(part.width for part in (text, labs) if part)
        self.head = _head(2 * FUSED_WIDTH if self._attentive else width, len(prior), design)

    @classmethod
    def load(cls, files: Files, design: Design, classes: int) -> Self:
        text: TextEncoder | None = None
        labs: LabEncoder | None = None
        if design.text == "transformer":
            from inference.models.transformer import Transformer

            text = Transformer.load(files, design)
        elif design.text:
            text = word_encoder(Vocabulary(files["tokenizer.json"]), design)
        if design.labs == "leaves":
            labs = Leaves(Scaling.load(files), Forests.load(files))
        elif design.labs:
            labs = value_encoder(Scaling.load(files), design)
        network = cls(text, labs, design, np.zeros(classes))
        network.load_state_dict(safetensors.torch.load(files["weights.safetensors"]))
        return network.eval()

    def files(self) -> Files:
        weights = {name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()}
        weights |= {name: weights[name].bfloat16() for name in self._body()}
        parts = {name: data for part in (self.text, self.labs) if part for name, data in part.files().items()}
        return {**parts, "weights.safetensors": safetensors.torch.save(weights)}

    def _body(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if name.startswith("text.body.")}

    def round_body(self) -> None:
        """Rounds a transformer's weights to bf16 for good: both precisions share them, at half the size."""
        for weight in self._body().values():
            weight.data.copy_(weight.data.bfloat16())

    def text_vectors(self, texts: Sequence[list[int]]) -> Tensor:
        vectors = self.absent.expand(len(texts), -1)
        present = [index for index, text in enumerate(texts) if text]
        if self.text is None or not present:
            return vectors
        encoded = self.text([texts[index] for index in present]).to(vectors)
        return vectors.index_copy(0, torch.tensor(present, device=vectors.device), encoded)

    def forward(self, text: Tensor, labs: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Text vectors and prepared labs give logits, and a penalty to add to the training loss."""
        found = self.labs(labs) if self.labs else LabFeatures(text[:, :0])
        if self._attentive:
            # Each vector is a projection and then an infusion, which goes to the other stream.
            fused = text + found.vector.roll(FUSED_WIDTH, 1)
        else:
            fused = torch.cat([text, found.vector], 1)
        return self.head(fused) + self.prior + found.logits, found.penalty

    def serve(self, precision: Precision) -> str:
        """Only the text encoder goes to a GPU or to bf16. The rest is too small to gain."""
        self.eval().cpu()
        return self.text.to(best_device()).serve(precision) if self.text else "fp32"

    @torch.inference_mode()
    def encode(self, texts: Sequence[str]) -> list[TextFeatures]:
        if self.text is None:
            return [TextFeatures(np.zeros(0, np.float32))] * len(texts)
        features = []
        # One at a time, so nothing is padded and no text depends on its neighbours.
        for text in texts:
            tokens = self.text.vocabulary.read(text, self.design.max_tokens)
            vector = self.text_vectors([tokens.ids])[0].detach().cpu().numpy().copy()
            features.append(TextFeatures(vector, tokens.omitted, tokens.unknown / max(1, len(tokens.ids))))
        return features

    @torch.inference_mode()
    def encode_parts(self, text: str, spans: Sequence[Span]) -> list[TextFeatures]:
        if self.text is None or not spans:
            return self.encode([text]) * (1 + len(spans))
        vocabulary, limit = self.text.vocabulary, self.design.max_tokens
        tokens, kept = vocabulary.read(text, limit), vocabulary.outside(text, limit, spans)
        vectors = np.tile(self.absent.detach().cpu().numpy(), (len(kept), 1))
        if (some := kept.any(axis=1)).any():
            vectors[some] = self.text.parts(tokens.ids, kept[some]).float().cpu().numpy()
        unknown_share = tokens.unknown / max(1, len(tokens.ids))
        return [TextFeatures(vector, tokens.omitted, unknown_share) for vector in vectors]

    @torch.inference_mode()
    def logits(self, texts: Sequence[TextFeatures], labs: Floats) -> Floats:
        device = self.prior.device
        vectors = torch.from_numpy(np.array([text.vector for text in texts])).to(device)
        logits, _ = self(vectors, self.labs.prepare(labs).to(device) if self.labs else None)
        return np.asarray(logits.cpu().numpy(), dtype=np.float64)


def _head(width: int, classes: int, design: Design) -> nn.Sequential:
    widths = [width, *[design.hidden] * (design.head_layers if design.hidden else 0)]
    hidden = dense_layers(widths, design.dropout, design.batch_norm)
    # At zero, training starts from the prevalence and whatever the trees know.
    output = nn.Linear(widths[-1], classes)
    nn.init.zeros_(output.weight)
    nn.init.zeros_(output.bias)
    return nn.Sequential(*(hidden or [nn.Dropout(design.dropout)]), output)
