"""Risk bounds, as pure functions of numbers and arrays.

A bound holds with probability at least ``1 - delta``, provided that its constants were fixed
before seeing the data it is computed on. Results are not capped at the largest possible loss, so
that a search can still rank them. These functions cannot check where their numbers came from;
the certificates and scorers built on them do.

``n_tasks`` counts tasks and ``n_samples`` the rows of one task. ``lam`` is the ridge penalty per
row, ``mu`` the weight of the learned kernel, and losses lie in ``[0, loss_range]``.

References
----------
Maurer (2005). Algorithmic stability and meta-learning.

Williamson (2002). Slides on inductive principles and luckiness.

Herbrich and Williamson (2002). Algorithmic luckiness.
"""

from sklearn_meta.bounds._covering import (
    baxter_sizes_needed,
    covering_bound,
    covering_failure_probability,
    covering_sizes_needed,
    covering_transfer_bound,
)
from sklearn_meta.bounds._cp import (
    cp_meta_stability,
    cp_offset_transfer_bound,
    cp_transfer_bound,
    cp_transfer_terms,
)
from sklearn_meta.bounds._general import (
    finite_class_bound,
    finite_class_radius,
    meta_stability_bound,
    selection_advantage,
    stability_bound,
    transfer_bound_by_deviation,
    transfer_bound_by_stability,
)
from sklearn_meta.bounds._held_out import fold_average_bound, mean_upper_bound, paired_upper_bound
from sklearn_meta.bounds._luckiness import (
    algorithmic_luckiness_bound,
    compression_bound,
    luckiness_bound,
    sparse_kernel_bound,
    sparsity_bound,
    vc_bound,
)
from sklearn_meta.bounds._planning import (
    cp_samples_needed,
    cp_tasks_needed,
    held_out_tasks_needed,
    paired_tasks_needed,
)
from sklearn_meta.bounds._ridge import (
    ridge_loss_bound,
    ridge_norm_bound,
    ridge_risk_bound,
    ridge_risk_factor,
    ridge_stability,
)
from sklearn_meta.bounds._sparsification import printed_margin_terms, sparse_terms_needed
from sklearn_meta.bounds._srm import margin_bound, srm_select, srm_weights

__all__ = [
    "algorithmic_luckiness_bound",
    "baxter_sizes_needed",
    "compression_bound",
    "covering_bound",
    "covering_failure_probability",
    "covering_sizes_needed",
    "covering_transfer_bound",
    "cp_meta_stability",
    "cp_offset_transfer_bound",
    "cp_samples_needed",
    "cp_tasks_needed",
    "cp_transfer_bound",
    "cp_transfer_terms",
    "finite_class_bound",
    "finite_class_radius",
    "fold_average_bound",
    "held_out_tasks_needed",
    "luckiness_bound",
    "margin_bound",
    "mean_upper_bound",
    "meta_stability_bound",
    "paired_tasks_needed",
    "paired_upper_bound",
    "printed_margin_terms",
    "ridge_loss_bound",
    "ridge_norm_bound",
    "ridge_risk_bound",
    "ridge_risk_factor",
    "ridge_stability",
    "selection_advantage",
    "sparse_kernel_bound",
    "sparse_terms_needed",
    "sparsity_bound",
    "srm_select",
    "srm_weights",
    "stability_bound",
    "transfer_bound_by_deviation",
    "transfer_bound_by_stability",
    "vc_bound",
]
