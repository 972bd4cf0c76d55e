"""riskcert as a scikit-learn classifier."""

from riskcert.estimator.classifier import CertifiedClassifier

__all__ = ["CertifiedClassifier"]
