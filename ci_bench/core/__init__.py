"""Types and helpers that every other package uses: Run, Session, metrics, money, text, files and errors."""
