#pragma once

#include <string>

#include "tools/port/model.h"

/// A layer's form is its kind and its sizes in words, such as "dense, 64 to 10". A stored layer can fill a layer of the
/// module only if their forms are equal. A convolution of one pixel has the form of a dense layer.
namespace tensorkeep::port {

/// Unless `knows_classes`, a transposed convolution has the form of the plain one whose kernel looks the same.
std::string stored_form(const Layer& layer, bool knows_classes);
std::string module_form(const Layer& layer, bool knows_classes);

/// The shape that PyTorch gives the kernel of a stored dense layer or convolution.
Shape module_kernel_shape(const Layer& layer);

/// Whether at most one axis is longer than 1, so that there is only one way to lay the values out.
bool is_vector(const Shape& shape);

}  // namespace tensorkeep::port
