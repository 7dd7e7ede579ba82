"""Drive the mock provider with Stripe's own library, and print what the library made of each answer."""

import argparse
import json
from collections.abc import Callable
from urllib.parse import urlsplit

import stripe


def refusal(call: Callable[[], object]) -> str:
    """Name the exception that the library raises for a call, with its codes."""
    try:
        call()
    except stripe.StripeError as failure:
        decline = getattr(failure.error, "decline_code", None)
        return " ".join(filter(None, [type(failure).__name__, failure.code, decline]))
    return "accepted"


def drive(url: str) -> dict[str, object]:
    stripe.enable_telemetry = False
    client = stripe.StripeClient("sk_test_python", base_addresses={"api": url}, max_network_retries=0)
    intents = client.v1.payment_intents

    def create(order_id: str, method: str, amount: int = 1999) -> stripe.PaymentIntent:
        return intents.create(
            {
                "amount": amount,
                "currency": "usd",
                "payment_method": method,
                "metadata": {"order_id": order_id},
            },
            {"idempotency_key": f"create-{order_id}"},
        )

    paid = create("paid", "pm_card_visa")
    declined = create("declined", "pm_card_visa_chargeDeclinedInsufficientFunds")
    return {
        "create": paid.status,
        "same key, same intent": create("paid", "pm_card_visa").id == paid.id,
        "same key, other amount": refusal(lambda: create("paid", "pm_card_visa", amount=1)),
        "confirm": intents.confirm(paid.id).status,
        "confirm again": refusal(lambda: intents.confirm(paid.id)),
        "retrieve": intents.retrieve(paid.id).amount_received,
        "retrieve unknown": refusal(lambda: intents.retrieve("pi_unknown")),
        "decline": refusal(lambda: intents.confirm(declined.id)),
        "cancel": intents.cancel(declined.id).status,
        "list": [intent.metadata["order_id"] for intent in intents.list({"limit": 1}).auto_paging_iter()],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="a fresh mock provider, such as http://127.0.0.1:8090")
    url = parser.parse_args().url
    if urlsplit(url).hostname not in ("127.0.0.1", "::1", "localhost"):
        parser.error("the URL must be on loopback: this script is for the mock only")
    print(json.dumps(drive(url)))


if __name__ == "__main__":
    main()
