"""`python -m voicespace`."""

from voicespace.cli import main

if __name__ == "__main__":
    main()
