"""Real prompts: some whose answers repeat much of them, and some whose answers do not."""

WORDS = ("the", "of", "and", "to", "in", "is", "that", "it", "for", "was", "on", "are", "as", "with", "they")

_CODE = '''def restock(shelves, delivery, limit):
    """Puts a delivery on the shelves, and returns what did not fit."""
    left_over = {}
    for item, count in delivery.items():
        room = limit - shelves.get(item, 0)
        if room <= 0:
            left_over[item] = count
            continue
        shelves[item] = shelves.get(item, 0) + min(room, count)
        if count > room:
            left_over[item] = count - room
    return left_over'''
_NOTICE = (
    "The ferry to the island leaves from the north pier at seven in the morning, and returns at half past "
    "six. Bicycles travel free, but cars must be booked two days ahead. In high winds the crosing may be "
    "cancelled without notice, and tickets are then valid for the next day. Dogs are welcome on the open "
    "deck, where passengers will also find hot drinks and a map of the walking trails. Please arrive twenty "
    "minutes early, since the gate closes well before the ferry sails."
)
_RECORD = """{
  "name": "greenhouse-3",
  "location": "south field",
  "sensors": ["temperature", "humidity", "soil moisture"],
  "watering": {"start": "06:30", "minutes": 15, "days": ["monday", "thursday"]},
  "alerts": {"email": true, "threshold": 35},
  "notes": "Replace the filter before the summer."
}"""

EDITING = (
    f"Rename the variable left_over to surplus, and give the whole function.\n\n```python\n{_CODE}\n```",
    f"Correct the spelling in this text, and change nothing else.\n\n{_NOTICE}",
    f"Change minutes to 20 in this JSON, and give the whole of it.\n\n```json\n{_RECORD}\n```",
    f"Repeat this notice word for word.\n\n{_NOTICE}",
)
WRITING = (
    "Write a story about a lighthouse keeper who finds a letter.",
    "Explain why the sky is blue, and why sunsets are red.",
    "Suggest a week of dinners for someone who has little time.",
)
