"""A Report as text: the verdict, Markdown, JUnit and the terminal."""
