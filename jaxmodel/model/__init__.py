"""From a profile and a GPU to a prediction, as pure JAX functions. docs/model.md gives the equations."""
