"""What every operator is built from. No operator is named here."""
