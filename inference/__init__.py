"""Models, training and bundles. Sees streams, never HL7, FHIR or SQL."""

import os

# The Hugging Face libraries read these once, when anything first imports them.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
# Otherwise transformers asks the hub to convert a model that has no safetensors file.
os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
