name: orders
inputs: {file: orders.csv, minimum: 0}
steps:
  - read: ${input.file}
  - where: amount > $minimum
  - rename: {Order ID: id, Email: email, Zip: zip, Amount: amount, Paid: paid, Ordered: ordered}
  - cast: {paid: boolean, ordered: "date('%d.%m.%Y')"}
  - derive:
      email: lower(trim(email))
      paid: coalesce(paid, false)
      gift: (options ->> 'gift')::boolean
  - drop: options
  - write: {to: shop.duckdb, table: orders, key: id}
