"""Seeded damage to files, for the tests of their readers."""

import copy

EXTREMES = (0, 1, -1, 2, 3, 7, 255, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63))
STRANGERS = (None, True, 0.5, float("nan"), "", "f64", "s4", "*/ \x1b[2J", [], {}, [[]], [None], {"a": 1}, 10**30)


def damaged_bytes(data, rng):
    """With a few bytes changed, dropped, repeated or cut off."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, length = rng.randrange(len(data) + 1), rng.randint(1, 8)
        changed = [(1, rng.randbytes(1))] * 4 + [(1, b"\0"), (length, b"\xff" * length)]
        old, new = rng.choice([*changed, (length, b""), (0, data[at : at + length]), (len(data), b"")])
        data[at : at + old] = new
    return bytes(data)


def damaged_json(tree, rng):
    """With one part dropped, or replaced by an extreme, a stranger or another part."""
    holder = [copy.deepcopy(tree)]
    places = [(holder, 0)]
    for owner, key in places:
        if isinstance(part := owner[key], (list, dict)):
            places += [(part, inner) for inner in (part if isinstance(part, dict) else range(len(part)))]
    (owner, key), (other, other_key) = rng.choice(places), rng.choice(places)
    numbers = [rng.choice(EXTREMES)] * 4 * isinstance(owner[key], int)
    owner[key] = rng.choice([*numbers, rng.choice(STRANGERS), copy.deepcopy(other[other_key])])
    if owner is not holder and rng.random() < 0.1:
        del owner[key]
    return holder[0]


def damage_message(message, rng):
    """Change one field of a protobuf message, at any depth, in place."""
    messages, places = [message], []
    for owner in messages:
        for field, value in owner.ListFields():
            items = [value] if isinstance(value, (int, float, str, bytes)) or hasattr(value, "ListFields") else value
            messages += items if field.message_type else []
            places += [(owner, field.name, None if items is not value else i, item) for i, item in enumerate(items)]
    owner, name, index, old = rng.choice(places)
    if hasattr(old, "ListFields") or rng.random() < 0.1:
        return owner.ClearField(name) if index is None else getattr(owner, name).pop(index)
    if isinstance(old, bytes):
        number = rng.choice(EXTREMES).to_bytes(8, "little", signed=True)
        new = rng.choice([damaged_bytes(old, rng), number + old[8:], old[:-8] + number])
    elif isinstance(old, str):
        new = rng.choice(["*/ \x1b[2J", "", str(rng.choice(EXTREMES)), *(x for *_, x in places if isinstance(x, str))])
    else:
        new = rng.choice(EXTREMES if isinstance(old, int) else (0.0, -1.0, 3e38, float("inf"), float("nan")))
    try:
        return setattr(owner, name, new) if index is None else getattr(owner, name).__setitem__(index, new)
    except ValueError:  # the field has fewer bits
        return damage_message(message, rng)
