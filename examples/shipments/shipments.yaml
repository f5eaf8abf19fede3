description: Load the carrier's new files each night
schedule: {cron: "0 3 * * *", timezone: Europe/Berlin}
rejects: rejects.csv
max_rejects: 100
alerts:
  - {to: "${env.ALERT_URL}", on: [failure, recovery, rejects]}
steps:
  - read:
      source: inbox/*.csv
      only_new: true
      decimal: ","
      types: {Shipped: "date('%d.%m.%Y')", Zip: text, Weight kg: "decimal(6,1)", Price: "decimal(8,2)"}
  - rename: {Shipment: id, Shipped: shipped, Zip: zip, Weight kg: kg, Price: price}
  - check: kg > 0
  - derive:
      city: {call: "lookup:city"}
  - write: {to: warehouse.duckdb, table: shipments, key: id}
