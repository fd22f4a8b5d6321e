#pragma once

#include <span>

#include "engine/annotations.h"
#include "formats/hdf5/hdf5.h"
#include "formats/keras/keras_config.h"

/// Keras has laid weights out in HDF5 in two ways. These functions give each tensor the name that its variable has in
/// the running model, which is also what a checkpoint of that model records. Tensors are numbered in the order of the
/// objects that have an array.
namespace tensorkeep::keras {

/// The layout of `.h5` files since Keras 1: a group for each layer, with lists of the layers and of their weights in
/// attributes. Nothing if the objects are not laid out so.
std::optional<Annotations> label_listed_weights(std::span<const hdf5::Object> objects, const ObjectConfig* model);

/// The layout of `.weights.h5` and `.keras` files: groups named after classes and attributes, each with its numbered
/// variables in a group "vars". Nothing if the objects are not laid out so.
std::optional<Annotations> label_numbered_weights(std::span<const hdf5::Object> objects, const ObjectConfig* model,
                                                  bool is_keras_2);

}  // namespace tensorkeep::keras
