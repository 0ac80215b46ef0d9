"""The segments of a message as facts. `mappers.hl7.message` is the way in."""
