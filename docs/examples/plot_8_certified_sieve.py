"""
A certified sieve
=================

``SieveSearchCV`` tries every setting on the Chem97 schools. It keeps the one with the lowest error
bound, and its certificate holds for the winner in spite of the search.
"""

from sklearn_meta import MetaRidge
from sklearn_meta.datasets import load_chem97
from sklearn_meta.displays import CertificateDisplay, SieveDisplay
from sklearn_meta.model_selection import SieveSearchCV

schools = load_chem97().tasks
sieve = SieveSearchCV(
    MetaRidge(target_range=(0, 10)),
    {"mu": [0, 0.5, 0.9, 0.99], "lam": [0.03, 0.1, 0.3, 1, 3, 10]},
    bound="betting",
).fit(schools)
sieve.certificate_

# %%

display = SieveDisplay.from_estimator(sieve)

# %%
# With more certifying schools, the observed error stays the same and the bound comes closer to it.

meta = MetaRidge(lam=1, target_range=(0, 10)).fit(schools[::4])
unseen = [school for i, school in enumerate(schools) if i % 4]
display = CertificateDisplay.from_estimator(meta, unseen)
