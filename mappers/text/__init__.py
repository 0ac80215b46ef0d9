"""Notes become the text stream: chosen, standardised, with numbers and the answer taken out."""
