"""`python -m jaxmodel`."""

from jaxmodel.cli import main

if __name__ == "__main__":
    main()
