"""Looking for candidates: `search` over a portfolio, and `tune` over one candidate's space."""
