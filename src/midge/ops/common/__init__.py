"""What every op uses: its checked operands and options, and the record of its facts."""
