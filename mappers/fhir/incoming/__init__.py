"""FHIR R4 resources and Bundles as facts."""

from mappers.fhir.incoming.documents import attachment_urls
from mappers.fhir.incoming.mapping import describe, map_resource

__all__ = ["attachment_urls", "describe", "map_resource"]
