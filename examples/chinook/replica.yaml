description: Keep a copy of the store for analysts, without the customers' contact details
inputs:
  store: store.sqlite                       # or a Postgres or MySQL URL
steps:
  - sync:
      source: ${input.store}
      target: replica.duckdb
      hash_columns: [Email]                 # still good for counting and joining
      exclude_columns: [Phone]
      deletes: mark                         # a deleted row stays, with its _deleted_at
