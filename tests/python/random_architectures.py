"""Random small networks, each built both in Keras and in PyTorch, with layers declared in shuffled orders."""

import random

import numpy as np


class Architecture:
    """A list of nodes, each a layer of Keras, its counterpart, and the earlier nodes that feed it. Node 0 is the input.

    Widths come from a short list, so that many layers have the same shape.
    """

    def __init__(self, keras, torch, seed):
        self.keras, self.torch, self.random = keras, torch, random.Random(seed)
        self.nodes = []
        self.is_image = self.random.random() < 0.6
        self.shape = (6, 5, 4) if self.is_image else (5, 4)
        x, width = 0, 4
        for _ in range(self.random.randint(2, 5)):
            x, width = self.random.choice([self.chain, self.residual, self.branches, self.gate])(x, width)
        if self.random.random() < 0.5:
            x, width = self.add("Flatten()", "Flatten()", x), width * int(np.prod(self.shape[:-1]))
        elif self.is_image:
            x = self.add("GlobalAveragePooling2D()", "lambda x: x.mean((2, 3))", x)
        else:
            x = self.add("GlobalAveragePooling1D()", "lambda x: x.mean(1)", x)
        for size in self.random.choices([4, 6], k=self.random.randint(0, 2)):
            x, width = self.activation(self.add(f"Dense({size})", f"Linear({width}, {size})", x)), size
        self.add("Dense(3)", f"Linear({width}, 3)", x)

    def add(self, layer, counterpart, *inputs):
        self.nodes.append((layer, counterpart, inputs))
        return len(self.nodes)

    def activation(self, x):
        return self.add(*self.random.choice([("ReLU()", "ReLU()"), ("Activation('tanh')", "Tanh()")]), x)

    def unit(self, x, width, size):
        """One layer that mixes features, perhaps with a norm and an activation."""
        choose = self.random.choice
        if self.is_image:
            kernel, is_normed = choose([1, 3]), choose([False, True])
            bias = not is_normed or choose([False, True])
            layer = f"Conv2D({size}, {kernel}, padding='same')"
            x = self.add(layer, f"Conv2d({width}, {size}, {kernel}, padding={kernel // 2}, bias={bias})", x)
            x = self.add("BatchNormalization()", f"BatchNorm2d({size})", x) if is_normed else x
        else:
            cell = choose(["", "", "LSTM", "GRU"])
            recurrent = f"{cell}({size}, return_sequences=True)", f"{cell}({width}, {size}, batch_first=True)"
            x = self.add(*(recurrent if cell else (f"Dense({size})", f"Linear({width}, {size})")), x)
            x = self.add("LayerNormalization()", f"LayerNorm({size})", x) if choose([False, True]) else x
        return self.activation(x) if self.random.random() < 0.7 else x

    def chain(self, x, width, size=None):
        for next_width in [
            *self.random.choices([4, 6], k=self.random.randint(0, 1)),
            size or self.random.choice([4, 6]),
        ]:
            x, width = self.unit(x, width, next_width), next_width
        return x, width

    def residual(self, x, width):
        y, size = self.chain(x, width)
        shortcut = x if size == width and self.random.random() < 0.5 else self.unit(x, width, size)
        return self.add("Add()", "lambda a, b: b + a", shortcut, y), size

    def branches(self, x, width):
        ends, sizes = zip(*(self.chain(x, width) for _ in range(self.random.randint(2, 3))), strict=True)
        return self.add("Concatenate()", f"lambda *x: cat(x, {1 if self.is_image else -1})", *ends), sum(sizes)

    def gate(self, x, width):
        y, size = self.chain(x, width)
        gate = self.add("Activation('sigmoid')", "lambda x: x.sigmoid()", self.chain(x, width, size)[0])
        return self.add("Multiply()", "lambda a, b: a * b", y, gate), size

    def shuffled(self):
        return self.random.sample(range(len(self.nodes)), len(self.nodes))

    def model(self):
        known = {name: getattr(self.keras.layers, name) for name in dir(self.keras.layers)}
        layers = {index: eval(self.nodes[index][0], known) for index in self.shuffled()}
        values = [self.keras.Input(self.shape)]
        for index, (_, _, inputs) in enumerate(self.nodes):
            values.append(layers[index]([values[one] for one in inputs] if inputs[1:] else values[inputs[0]]))
        return self.keras.Model(values[0], values[-1])

    def module(self):
        nodes, known = self.nodes, {**vars(self.torch.nn), "cat": self.torch.cat}
        names = {index: f"part{place}" for place, index in enumerate(self.shuffled())}

        def forward(net, x):
            values = {0: x}

            def value_of(node):
                """Takes the last input first, so that branches run in another order than Keras lists them."""
                if node not in values:
                    given = [value_of(one) for one in reversed(nodes[node - 1][2])]
                    result = getattr(net, names[node - 1])(*reversed(given))
                    values[node] = result[0] if isinstance(result, tuple) else result
                return values[node]

            return value_of(len(nodes))

        module = type("Net", (self.torch.nn.Module,), {"forward": forward})()
        for index, name in names.items():
            setattr(module, name, eval(nodes[index][1], known))
        return module
