"""Made-up support tickets, with a subject, a body, an amount and a date."""

import csv
import random
from datetime import date, timedelta

COLUMNS = ("subject", "body", "amount", "opened", "plan", "label", "expert")
FIRST_DAY = date(2025, 1, 1)
_TOPICS = {
    "card": ["card", "pin", "contactless", "chip"],
    "transfer": ["transfer", "payee", "iban", "wire"],
    "refund": ["refund", "chargeback", "return", "reimbursement"],
}
_TROUBLES = ["problem", "question", "failed", "missing", "late", "help", "again", "blocked"]
_FILLER = [
    "i",
    "have",
    "been",
    "waiting",
    "since",
    "last",
    "week",
    "and",
    "nobody",
    "has",
    "told",
    "me",
    "what",
    "is",
    "wrong",
    "with",
    "it",
    "please",
    "look",
    "into",
    "this",
]


def tickets(count, seed=0):
    """Yields dicts. The words give the topic, and a refund is `large refund` only by its amount."""
    draw = random.Random(seed)
    for _ in range(count):
        topic = draw.choice(sorted(_TOPICS))
        amount = round(draw.uniform(1, 400), 2)
        label = "large refund" if topic == "refund" and amount > 200 else topic
        words = [*draw.sample(_FILLER, 10), *draw.choices(_TOPICS[topic], k=2)]
        draw.shuffle(words)
        named = draw.choice(_TOPICS[topic if draw.random() < 0.6 else draw.choice(sorted(_TOPICS))])
        yield {
            "subject": f"{named.capitalize()} {draw.choice(_TROUBLES)}" if draw.random() < 0.95 else "",
            "body": " ".join(words).capitalize() + ".",
            "amount": amount,
            "opened": FIRST_DAY + timedelta(draw.randrange(500)),
            "plan": draw.choice(["Free plan", "Small business"]),
            "label": label,
            "expert": label if draw.random() < 0.9 else draw.choice(sorted(_TOPICS)),
        }


def save_tickets(path, rows, dates="%Y-%m-%d"):
    rows = [row | {"opened": row["opened"].strftime(dates)} if isinstance(row["opened"], date) else row for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def features_of(row):
    """Returns a ticket as a request would send it."""
    return {name: row[name] for name in COLUMNS[:-2]} | {"opened": row["opened"].isoformat()}
