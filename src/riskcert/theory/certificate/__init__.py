"""The certificate: the evidence that training records, and the claims that follow from it.

Start with `certificate.issue`, which calls `claims.claims_of`. Each kind of evidence is in `routes`,
and each claim about risk in `risk_claims`.
"""
