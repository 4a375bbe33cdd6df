"""Writes a scenario with several agents from a seed: one of the other kinds, with partitions."""

import random
import re

from autoscaler.sim.fuzz import pools, services
from autoscaler.sim.fuzz.writing import block

_TTL = 30
_WITHIN = 200


def scenario_text(seed: int) -> str:
    chance = random.Random(f"{seed}/agents")
    text = (pools if chance.random() < 0.1 else services).scenario_text(seed)
    agents, shards = chance.choice((2, 2, 2, 3)), chance.choice((1, 1, 1, 2, 3, 4))
    settings = f'enabled = true\nlock_ttl = "{_TTL}s"\nlock_delay = "{chance.choice((1, 10))}s"'
    locking = block("high_availability", settings, f"shards = {shards}")
    if "\nagent {\n" in text:
        text = text.replace("\nagent {\n", f"\nagent {{\n{locking}\n", 1)
    else:
        text += f"\n{block('agent', locking)}\n"

    def anyone() -> str:
        return f"on_agent = {chance.randint(1, agents)}"

    text = re.sub(r'(?m)^event "(crash|restart)" \{$', lambda m: f"{m[0]}\n  {anyone()}", text)
    # Nomad's locks are safe only while a request takes less than their TTL and delay to arrive.
    text = re.sub(r'(?m)^  delay = "45s"$', f'  delay = "{_TTL - 1}s"', text)
    parts = [f"agents = {agents}"]
    for _ in range(chance.randint(1, 4)):
        at = chance.uniform(0, chance.choice((30, _WITHIN - 60)))
        lasts = chance.choice((3, _TTL * 0.8, _TTL * 1.5, _TTL * 2.2, 90))
        kind = chance.choice(("hang", "refuse", "cut", "error", "latency", "lost-reply"))
        on = "lock" if kind == "lost-reply" else chance.choice(("lock", "lock", "nomad", "all"))
        lines = [f'at = "{at:.2f}s"\nlasts = "{lasts:.2f}s"\non = "{on}"', anyone()]
        lines += [chance.choice(("", "", "rate = 0.5"))]
        lines += [f'delay = "{chance.choice((1, 4, _TTL - 1))}s"' * (kind == "latency")]
        parts.append(block(f'fault "{kind}"', *lines))
    for _ in range(chance.randint(0, 3)):
        lines = [f'at = "{chance.uniform(0, _WITHIN - 60):.2f}s"', anyone()]
        lines += [f'down = "{chance.choice((0, 5, 60))}s"']
        lines += [f"shards = {chance.randint(1, 4)}" * (chance.random() < 0.3)]
        parts.append(block(f'event "{chance.choice(("crash", "restart"))}"', *lines))
    return text + "\n" + "\n\n".join(parts) + "\n"
