description: Make a small store to try the replica on
steps:
  - execute: {database: store.sqlite, file: stand_in.sql}
