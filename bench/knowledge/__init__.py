"""Knowledge graphs: the quality of every model, and the speed beside DGL and PyKEEN."""
