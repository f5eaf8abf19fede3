"""HTTP APIs and files on the web. Only `step` may be imported without the http extra."""
