"""Seven weeks in the life of a model, on made-up orders: two alerts, and a trial after each.

In week 3 the cause of returns changes for good, and the retrained model wins its trial. Week 5 is
an exception. The model that learns it passes the gate, but loses its trial and never answers a
caller. Run this script in a folder that holds only `orders.yaml`.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import requests

import headrace

ORDERS_A_WEEK = 1400


def orders(week: int) -> pd.DataFrame:
    random = np.random.default_rng(week)
    days = np.repeat(np.arange(7 * week, 7 * week + 7), ORDERS_A_WEEK // 7)
    table = pd.DataFrame(
        {
            "order_id": [f"{week}-{number}" for number in range(ORDERS_A_WEEK)],
            "placed": pd.Timestamp("2025-01-06") + pd.to_timedelta(days, "D"),
            "discount": random.uniform(0, 0.5, ORDERS_A_WEEK).round(3),
            "price": random.lognormal(3 + 0.4 * (week >= 3), 0.5, ORDERS_A_WEEK).round(2),
        }
    )
    # Bargains used to come back. From week 3 on, the expensive orders do.
    odds = 16 * (table["discount"] - 0.25) if week < 3 else 5 * (np.log(table["price"]) - 3.4)
    if week == 5:  # A shop next door has a sale, so orders at the full price come back.
        odds = 16 * (0.25 - table["discount"])
    return table.assign(returned=odds + random.logistic(size=ORDERS_A_WEEK) > 0)


def labels_arrive(week: int) -> None:
    """Writes a week's orders with their labels, which both the monitor and the next run read."""
    Path("orders").mkdir(exist_ok=True)
    orders(week).to_csv(f"orders/week-{week}.csv", index=False)


def wait_for(page: str, text: str) -> None:
    """Waits until the server says that it has loaded a new version or a candidate."""
    while text not in requests.get(page, timeout=60).text:
        time.sleep(0.2)


def main() -> None:
    labels_arrive(0)
    labels_arrive(1)
    project = headrace.load("orders.yaml")
    print("week 1:", project.run().verdict)
    with project.serve() as url:
        server, is_staged = url.removesuffix("/v1/models/orders"), False
        for week in range(2, 7):
            rows = orders(week)[["order_id", "discount", "price"]].to_dict("records")
            requests.post(f"{url}:predict", json={"instances": rows}, timeout=60).raise_for_status()
            time.sleep(3)  # The log is written every two seconds.
            labels_arrive(week)
            found = project.monitor(act=is_staged)
            if trial := found.trial:
                scores = f"auc {trial.candidate:.2f} against {trial.live:.2f}"
                print(f"week {week}: the candidate is {trial.verdict}, {scores}: {trial.outcome}")
                is_staged = not trial.outcome
                if trial.outcome == "promoted":
                    wait_for(f"{server}/health", f'"version":{found.version + 1}')
                continue
            state = "alert" if found.alerts else "fine"
            print(f"week {week}: auc {found.metrics['auc']:.2f}, {state}")
            if found.alerts:
                result = project.run()
                print(f"week {week}: {result.verdict}")
                if is_staged := result.verdict == "staged":
                    wait_for(f"{server}/metrics", "\nheadrace_candidate_loaded 1")


if __name__ == "__main__":
    main()
