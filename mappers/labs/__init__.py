"""The lab catalogue: which item a code names, and what its value is in the item's unit."""
