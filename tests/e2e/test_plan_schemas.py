"""Values are held to JSON Schemas as the jsonschema package holds them."""

import itertools
import random

import jsonschema
import pytest

from plans import function, plan_of, until

SCALARS = [None, True, False, 0, 1, 1.0, 2.5, -3, 6, 10**20, "", "a", "ab", "é😀", "b1"]
NAMES = ["a", "b", "ab"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def some_value(dice, depth=2):
    size = range(dice.randrange(4))
    kind = dice.randrange(3) if depth else 0
    if kind == 1:
        return [some_value(dice, depth - 1) for _ in size]
    if kind == 2:
        return {dice.choice(NAMES): some_value(dice, depth - 1) for _ in size}
    return dice.choice(SCALARS)


def some_schema(dice, depth=2):
    if depth < 0:
        return dice.choice([True, False, {"type": dice.choice(TYPES)}, {"$ref": "#/$defs/tree"}])

    def inner():
        return some_schema(dice, depth - dice.randint(1, 2))

    makers = {
        "type": lambda: dice.sample(TYPES, dice.randint(1, 4)),
        "enum": lambda: [some_value(dice, 1) for _ in range(6)],
        "const": lambda: some_value(dice, 1),
        "pattern": lambda: dice.choice(["^a", "b$", r"\d", "^.{2}$"]),
        "uniqueItems": lambda: True,
        "required": lambda: dice.sample(NAMES, 1),
        "dependentRequired": lambda: {"a": ["b"]},
        "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf": lambda: dice.choice(
            [1, 2.5]
        ),
        "minLength maxLength minItems maxItems": lambda: dice.randrange(3),
        "minProperties maxProperties minContains maxContains": lambda: dice.randrange(3),
        "items contains additionalProperties propertyNames not if then else": inner,
        "prefixItems allOf anyOf oneOf": lambda: [inner(), inner()],
        "properties patternProperties dependentSchemas": lambda: {dice.choice(NAMES): inner()},
    }
    keywords = [(name, make) for names, make in makers.items() for name in names.split()]
    return {name: make() for name, make in dice.sample(keywords, dice.randint(1, 5))}


def outcome(planner, schema, value):
    feature = function("invoke", "give", return_type=schema)
    with planner.events(plan_of(("give", {})), features=[feature]) as events:
        assert planner.answer(until(events, "invoke"), {"result": value}).status == 200
        return until(events, "result")["error"]


@pytest.mark.slow
def test_random_schemas_and_values(planner):
    dice = random.Random(7)
    tree = {"type": ["array", "string", "integer"], "items": {"$ref": "#/$defs/tree"}}
    verdicts = []
    for _ in range(400):
        schema, value = some_schema(dice) | {"$defs": {"tree": tree}}, some_value(dice)
        verdicts.append(jsonschema.Draft202012Validator(schema).is_valid(value))
        assert (outcome(planner, schema, value) is None) == verdicts[-1], (schema, value)
    assert 100 < sum(verdicts) < 300


LONG_CLASS = "".join(chr(0x4E00 + 2 * n) for n in range(9000))


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": "^(a|a)+$"}, "a" * 60 + "!"),
        ({"$ref": "#"}, 1),
        ({"pattern": f"^[{LONG_CLASS}]*$"}, LONG_CLASS[-1] * 100_000),
    ],
    ids=["backtracking", "circle", "long class"],
)
def test_a_check_that_would_not_end_is_given_up(planner, schema, value):
    assert "too costly" in outcome(planner, schema, value)["message"]


def test_the_steps_of_a_plan_share_one_allowance_of_time(planner):
    args = {"properties": {"text": {"pattern": "^(a|a)+$|!"}}}
    plan = plan_of(*[("take", {"text": "a" * 18 + "!"})] * 64)
    reply = planner.ask(plan, features=[function("synthesized", "take", args=args)], retries=0)
    assert reply["error"]["type"] == "invalid_plan"
    assert "too costly" in reply["error"]["message"]


def spellings_of_a_reference(name):
    for letters in itertools.product(*[(letter, f"%{ord(letter):x}") for letter in name]):
        yield {"$ref": "#/" + "".join(letters)}


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"pattern": "(ab){900}"}] * 100},
        {"allOf": list(spellings_of_a_reference("bulkier")), "bulkier": {"required": ["a"] * 9000}},
    ],
    ids=["patterns", "references"],
)
def test_a_small_schema_cannot_take_much_memory(planner, schema):
    response = planner.post(features=[function("synthesized", "give", return_type=schema)])
    assert response.status == 400
    assert "unfold too far" in response.json["error"]["message"]
