# The least that the chart needs. The other values in this folder are laid over these.
image: registry.example.com/shop/payonce:v1.0.0

settings:
  brokers: [broker-1.example.com:9092, broker-2.example.com:9092]
  registry: https://schemas.example.com
  provider-url: https://provider.example.com
  topic-prefix: shop.

secrets:
  database: {name: payonce}
  api-key: {name: payonce}
  admin-key: {name: payonce}
  provider-key: {name: payonce}
