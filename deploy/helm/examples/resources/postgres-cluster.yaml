# CloudNativePG makes the Secrets payonce-db-app and payonce-db-ca. Add your own backups.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: payonce-db
spec:
  instances: 3
  storage:
    size: 20Gi
  postgresql:
    # A commit waits for a standby, so that a failover keeps the orders that were accepted.
    synchronous: {method: any, number: 1}
    parameters:
      max_connections: "300" # the default of 100 is too few for two pods of each service
