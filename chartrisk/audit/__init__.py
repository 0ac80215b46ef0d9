"""The auditor's side: anchors, reproduction, export and retention."""
