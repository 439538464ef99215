"""The runner, hooks, optimizer constructor and scheduler. Each subpackage registers its classes when imported."""
