#!/usr/bin/env bash
# Sends one order of each fate through a running pipeline, and checks the mock provider's charges.
#
#   scripts/smoke.sh                         after `docker compose up --wait`
#   scripts/smoke.sh http://127.0.0.1:8080   against a demo
set -euo pipefail

if (($#)); then
  orders=${1%/} letters=${1%/} provider=${1%/}/provider
else
  orders=http://127.0.0.1:8080 letters=http://127.0.0.1:8083 provider=http://127.0.0.1:8090
fi
api_key=${PAYONCE_API_KEY:-demo-api-key}
admin_key=${PAYONCE_ADMIN_KEY:-demo-admin-key}
patience=120
run=smoke-$(date +%s)-$$

fail() {
  echo "smoke.sh: $*" >&2
  exit 1
}

call() { curl --silent --show-error --fail --max-time 30 -H "Authorization: Bearer $1" "${@:2}"; }

# place prints the id of this run's order for a payment method.
place() {
  local answer pattern='"id": ?"([^"]+)"'
  answer=$(call "$api_key" "$orders/v1/orders" -H "Idempotency-Key: $run-$1" -H 'Content-Type: application/json' \
    -d "{\"customer_id\":\"smoke\",\"amount\":1999,\"currency\":\"USD\",\"payment_method\":\"$1\"}") ||
    fail "$orders took no order: check that it is running, and PAYONCE_API_KEY"
  [[ $answer =~ $pattern ]] || fail "the answer has no order id: $answer"
  echo "${BASH_REMATCH[1]}"
}

# await KEY URL TEXT
await() {
  local answer deadline=$((SECONDS + patience))
  until answer=$(call "$1" "$2") && [[ $answer == *"$3"* ]]; do
    ((SECONDS < deadline)) || fail "after $patience s, $2 lacks $3: $answer"
    sleep 1
  done
}

# expect ORDER STATUS CHARGES DESCRIPTION
expect() {
  local charges count
  await "$api_key" "$orders/v1/orders/$1" "\"status\":\"$2\""
  charges=$(call "$admin_key" "$provider/mock/charges")
  count=$(tr '{' '\n' <<<"$charges" | grep -cF "\"$1\"" || true)
  ((count == $3)) || fail "$4: order $1 has $count charges, not $3"
  echo "ok  $4: $2, charges: $count"
}

paid=$(place pm_card_visa)
again=$(place pm_card_visa)
[[ $again == "$paid" ]] || fail "one idempotency key made two orders: $paid and $again"
declined=$(place pm_card_visa_chargeDeclined)
flaky=$(place pm_mock_flaky_2)
unanswered=$(place pm_mock_lost_reply)
broken=$(place pm_mock_broken)

expect "$paid" paid 1 "sent twice"
expect "$declined" failed 0 "declined"
expect "$flaky" paid 1 "through both retry topics"
expect "$unanswered" paid 1 "the provider's reply lost"
await "$admin_key" "$letters/v1/dead-letters?order_id=$broken" "\"$broken\""
expect "$broken" pending 0 "a dead letter"
