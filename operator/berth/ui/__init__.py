"""`berth ui`: the reports, `why` and `plan` in a browser. The page itself is in `static`."""
