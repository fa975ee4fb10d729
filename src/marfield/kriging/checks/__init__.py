"""How good an estimate is: cross-validation, variograms and the solver's own error."""
