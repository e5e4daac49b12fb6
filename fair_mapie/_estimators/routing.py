"""What the model's `fit` receives, with metadata routing on or off."""

from typing import Any

from fairlearn.reductions import GridSearch
from sklearn import get_config
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    get_routing_for_object,
    process_routing,
)

from fair_mapie._compat import count_rows
from fair_mapie._estimators.sample import Metadata
from fair_mapie._inputs.encoding import choose_groups, encode_groups
from fair_mapie._models.fitted import default_fit_params, is_prefit
from fair_mapie._typing import Data


def route_to_model(
    classifier: Any, X: Data, metadata: Metadata, params: dict[str, Any]
) -> tuple[dict[str, Any], Data]:
    """Return the arguments of the model's `fit`, and the weights that calibrate."""
    model = classifier.estimator
    weights = metadata.sample_weight
    weights_calibrate = True
    if get_config()["enable_metadata_routing"]:
        own_requests = MetadataRouter(owner="fit").add_self_request(classifier)
        weights_calibrate = bool(own_requests.consumes("fit", ["sample_weight"]))
        # So that a model is refused which hasn't said whether it wants them.
        if weights is not None and not (is_prefit(model) and weights_calibrate):
            params = params | {"sample_weight": weights}
        if not is_prefit(model):
            requested = get_routing_for_object(model).consumes("fit", vars(metadata))
            params = params | {name: getattr(metadata, name) for name in requested}
            params = process_routing(classifier, "fit", **params)["estimator"]["fit"]
    else:
        params = default_fit_params(model, metadata.groups, weights) | params

    if isinstance(model, GridSearch):
        # Fairlearn's search needs the groups, and has no way to request them.
        columns = classifier.sensitive_columns
        features = choose_groups(X, metadata.sensitive_features, columns)
        params["sensitive_features"] = encode_groups(features, count_rows(X)).codes
    params = {name: value for name, value in params.items() if value is not None}

    # A step's own weights calibrate too.
    for name, value in params.items():
        if weights is None and name.rpartition("__")[2] == "sample_weight":
            weights = value
    return params, weights if weights_calibrate else None
