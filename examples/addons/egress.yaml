# egress run --policy examples/addons/egress.yaml -- curl -d "Ada Lovelace" https://example.com/
allow: [example.com]
addons: [./strip_names.py, ./count_events.py]
