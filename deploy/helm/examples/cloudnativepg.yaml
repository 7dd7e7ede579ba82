# For the CloudNativePG cluster in resources/postgres-cluster.yaml.
secrets:
  database: {name: payonce-db-app, key: uri}
  # That URL has no sslmode, so these two variables make the services check the server's certificate.
  database-ca: {name: payonce-db-ca, key: ca.crt, variable: PGSSLROOTCERT}

defaults:
  env:
    PGSSLMODE: verify-full
