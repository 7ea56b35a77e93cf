"""From a table's columns to the arrays that the graph's inputs take."""
