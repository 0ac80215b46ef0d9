"""HL7 v2 over MLLP: the listener, the client and the ORU sender."""
