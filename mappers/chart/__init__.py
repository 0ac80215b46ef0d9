"""From the facts about some identifiers to patients, their stays and their current results."""
