"""What every part uses: the Run, the Session, metrics, money, text, files and errors."""
