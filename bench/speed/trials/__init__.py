"""What the contenders do. A trial is a generator: it sets itself up, then yields a measurement at each turn."""
