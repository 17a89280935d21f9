"""Write synthetic leases with annotated clauses, for the guide in docs/passages.md.

The texts come from templates, so they show the workflow but are much easier than real contracts.
"""

import json
import random
import re
import sys
from pathlib import Path

# Each `{a|b}` is replaced by one of its alternatives.
CLAUSES = {
    "Early termination": [
        "{The tenant|Either party} may {end|terminate} this lease before its term by giving "
        "{30|60|90} days' written notice to the other party.",
        "After the first {six|twelve} months, the tenant is free to {leave|move out} on payment of "
        "a break fee of {one month's|two months'} rent.",
    ],
    "Pets": [
        "No {cat, dog or other animal|pet of any kind} may be kept {in the flat|on the premises}, "
        "even for a short time, unless the landlord agrees in writing.",
        "The tenant may keep {one small dog|up to two cats}, and shall pay for any damage that the "
        "animal does to {the floors|the furniture}.",
    ],
    "Rent increase": [
        "On each anniversary of this lease the rent {rises|shall increase} by {2|3|5} percent, or "
        "with the consumer price index if that is higher.",
        "The landlord may {review|raise} the rent once {a year|every two years}, to match that of "
        "comparable homes in the same district.",
    ],
    "Subletting": [
        "The tenant shall not {sublet|assign or sublet} {any part of the premises|the flat}, nor "
        "take in a lodger, without the landlord's prior consent.",
        "A room may be let to {a lodger|a paying guest} for at most {30|90} nights a year, and the "
        "tenant remains liable for that person.",
    ],
}
BOILERPLATE = [
    "The {tenant|landlord|agent} shall {inspect|maintain|insure|clean} the {roof|boiler|garden|"
    "stairs|windows|drains} at least once {a year|a quarter}, and keep a written record of it.",
    "Rent of {850|1,100|1,425|1,900} a month is due on the {first|fifth|last} day of each month, "
    "by transfer to the account that the {landlord|agent} names.",
    "Any notice about {repairs|inspections|the deposit|the keys} shall be given in writing at "
    "least {2|7|14} days before, to the address stated in Sec. 1 of this lease.",
    "The {tenant|landlord} shall pay for {water|gas|electricity|waste collection|internet access} "
    "during the term, and shall show the other party the bills on request.",
    "The tenant shall not {smoke|store fuel|play loud music|paint the walls|change the locks} {in "
    "the flat|on the premises} without the consent of the {landlord|agent}.",
    "When the term ends, the {deposit|keys|parking permit} shall be returned within {7|14|30} "
    "days, {in person|by post}, and the {tenant|landlord} shall sign a receipt.",
]


def make_lease(rng):
    """Return a record with `text` and `spans`."""
    clauses = [(None, rng.choice(BOILERPLATE)) for _ in range(rng.randint(20, 40))]
    clauses += [(label, rng.choice(CLAUSES[label])) for label in CLAUSES if rng.random() < 0.4]
    rng.shuffle(clauses)
    text, spans = "RESIDENTIAL LEASE\n", []
    for number, (label, template) in enumerate(clauses, 1):
        clause = re.sub(r"\{(.*?)}", lambda match: rng.choice(match[1].split("|")), template)
        text += f"\n{number}. "
        if label is not None:
            spans.append({"label": label, "start": len(text), "end": len(text) + len(clause)})
        text += clause
    return {"text": text, "spans": spans}


def write_leases(output_directory):
    rng = random.Random(0)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, count in {"train": 120, "test": 40}.items():
        lines = (json.dumps(make_lease(rng)) + "\n" for _ in range(count))
        (output_directory / f"{name}.jsonl").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    write_leases(Path(sys.argv[1] if len(sys.argv) > 1 else "leases"))
