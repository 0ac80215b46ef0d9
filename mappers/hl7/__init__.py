"""HL7 v2: reading messages into facts, acknowledging them, and writing a prediction as an ORU."""
