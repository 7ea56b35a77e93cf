"""What readers return: named columns, whose cells know where they came from."""
