"""What leaves the program: reports, figures and saved fits."""
