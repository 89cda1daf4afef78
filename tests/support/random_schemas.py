"""Seeded JSON schemas that use every keyword that is enforced, and that some value meets."""

import random

NAMES = ["a", "ab", "path", "né", 'say "hi"', "x y", "日本"]
LITERALS = [None, True, 0, -7, 2.5, "", "12", "null", 'é"\\\n', [1, "a"], {"k": None}]
PATTERNS = [
    r"^[a-c]{2,4}-\d+$",
    r"^(ab|c\.)+$",
    r"^[^\n\r]{3}$",
    r"^[α-ω\"\\]{1,3}x?$",
    r"^id|z$",
    r"^(?!ab)(?=.*c)[a-c]{3}$",
]
FORMATS = ["date", "uuid", "ipv4", "ipv6", "email"]


def _string(pick):
    kind = pick.randrange(5)
    if kind == 0:
        return {"type": "string", "pattern": pick.choice(PATTERNS), "maxLength": 8}
    if kind == 1:
        return {"type": "string", "format": pick.choice(FORMATS)}
    if kind == 2:
        return {"type": "string"}
    least = pick.randrange(4)
    return {"type": "string", "minLength": least, "maxLength": least + pick.randrange(8)}


def _number(pick):
    type_ = pick.choice(["integer", "number"])
    low = pick.choice([-1000, -2, -0.5, 0, 0.1, 99, 2**40])
    width = pick.choice([2, 1000] if type_ == "integer" else [0.01, 1, 1000])
    bounds = [
        (pick.choice(["minimum", "exclusiveMinimum"]), low),
        (pick.choice(["maximum", "exclusiveMaximum"]), low + width),
    ]
    return {"type": type_, **dict(pick.sample(bounds, pick.choice([0, 1, 2, 2])))}


def _multiple(pick):
    # The oracle divides floats, so these steps are exact in binary.
    step = pick.choice([0.25, 1.5, 7, 10, 3600])
    bounds = {"minimum": -step * pick.randrange(4), "exclusiveMaximum": step * 9}
    schema = {"type": pick.choice(["integer", "number"]), "multipleOf": step}
    return schema | pick.choice([{}, bounds])


def _map(pick):
    values = {"^x[a-c]$": _number(pick), "^.b$": {"type": "integer", "not": {"const": 0}}}
    closed = pick.choice(["additionalProperties", "unevaluatedProperties"])
    return {
        "type": "object",
        "patternProperties": values,
        closed: False,
        "minProperties": 1,
        "maxProperties": 2,
    }


def _conditional(pick):
    small = {"type": "integer", "minimum": 0, "maximum": 3}
    has_a, has_b = {"required": ["a"]}, {"required": ["b"]}
    low_a = {"properties": {"a": {"maximum": 1}}}
    condition = pick.choice(
        [
            {"oneOf": [has_a, has_b]},
            {"not": low_a},
            {"if": low_a, "then": has_b, "else": {"not": has_b}},
            {"dependentRequired": {"b": ["a"]}, "dependentSchemas": {"a": low_a}},
        ]
    )
    return {"type": "object", "properties": {"a": small, "b": small}} | condition


def _array(pick, depth):
    least = pick.randrange(3)
    schema = {"type": "array", "items": _value(pick, depth), "minItems": least}
    if pick.random() < 0.3:
        schema["prefixItems"] = [_value(pick, depth)]
    return schema | {"maxItems": least + pick.randrange(3)}


def _object(pick, depth):
    names = pick.sample(NAMES, pick.randint(1, 3))
    schema = {
        "type": "object",
        "properties": {name: _value(pick, depth) for name in names},
        "required": pick.sample(names, pick.randint(1, len(names))),
    }
    others = {
        "additionalProperties": _number(pick),
        "propertyNames": {"enum": [*NAMES, "other"]},
    }
    return schema | pick.choice([{}, {"additionalProperties": False}, others])


def _value(pick, depth):
    makers = [
        *[lambda: _string(pick)] * 4,
        lambda: _number(pick),
        lambda: {"enum": pick.sample(LITERALS, 3)},
        lambda: {"const": pick.choice(LITERALS)},
        lambda: _number(pick) | {"type": ["string", "number", "boolean", "null"], "maxLength": 4},
        lambda: {"allOf": [{"type": "integer", "minimum": 5}, {"enum": [1, 5, 6.5, 9, "9"]}]},
        lambda: {"$ref": pick.choice(["#/$defs/chain", "urn:nested", "urn:nested#small"])},
        lambda: _multiple(pick),
        lambda: _map(pick),
        lambda: _conditional(pick),
        lambda: {"enum": pick.sample(LITERALS, 4), "not": {"enum": pick.sample(LITERALS, 3)}},
        lambda: {
            "type": "array",
            "items": {"enum": pick.sample(LITERALS, 3)},
            "uniqueItems": True,
            "minItems": 2,
        },
    ]
    if depth > 0:
        makers += [
            lambda: _array(pick, depth - 1),
            lambda: _object(pick, depth - 1),
            lambda: {"anyOf": [_value(pick, depth - 1), _value(pick, depth - 1)]},
            lambda: {"oneOf": [_string(pick), _number(pick), _object(pick, depth - 1)]},
        ]
    return pick.choice(makers)()


def random_schema(seed):
    chain = {
        "type": ["object", "null"],
        "properties": {"next": {"$ref": "#/$defs/chain"}},
        "required": ["next"],
    }
    nested = {
        "$id": "urn:nested",
        "$ref": "#/$defs/chain",
        "$defs": {"chain": {"$anchor": "small", "enum": [1, 2]}},
    }
    return _object(random.Random(seed), 2) | {"$defs": {"chain": chain, "nested": nested}}
