"""The streams that `snapshots/secrets-*.snapshot` learned, under releases that stored these secrets."""

import random

from ..records import secret_samples as samples

_RNG = random.Random(7)
SECRETS = [samples.generate_secret(_RNG) for _ in range(12)]
CARD_NUMBERS = [samples.generate_card_number(_RNG, prefix="4") for _ in range(6)]
SESSION_TOKENS = [samples.generate_secret(_RNG) for _ in range(2)]
TRAINING_EVENT_COUNT = 3000


def generate_events(start, count):
    """Return payments in which each card has its own mean amount and its own merchant."""
    events = []
    for index in range(start, start + count):
        rng, card_index = random.Random(index), index % len(CARD_NUMBERS)
        parameter = rng.choice([{"name": "password", "value": SECRETS[0]}, {"name": "locale", "value": "fr"}])
        events.append(
            {
                "ts": 1_750_000_000 + 5 * index,
                "card": CARD_NUMBERS[card_index],
                "amount": round(rng.gauss(50 + 40 * card_index, 2), 2),
                "category": f"category-{card_index // 2}",
                "session_token": rng.choice(SESSION_TOKENS),
                "STRIPE_KEY": SECRETS[1 + card_index // 2],
                "params": [parameter],
                "command": f"mysql -u root -p{SECRETS[4]} shop",
                "dsn": f"{'x' * 20} app:{SECRETS[5]}@tcp(db:3306)/shop",
                "sent": "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJlLXNpZ25hdHVyZQ",
            }
        )
    return events


def generate_incident_events(start, count):
    """Return `generate_events`, with other secrets and a high amount for the first card."""
    fault = {"amount": 400.0, "command": f"mysql -u root -p{SECRETS[6]} shop", "STRIPE_KEY": SECRETS[7]}
    return [
        event | fault if event["card"] == CARD_NUMBERS[0] else event
        for event in generate_events(start, count)
    ]
