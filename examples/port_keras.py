"""Fills a PyTorch module with the weights of a Keras model, and saves the mapping as rules for `tensorkeep convert`.

Usage: python port_keras.py MODEL.keras RULES
"""

import sys

import torch

import tensorkeep as tk


class Classifier(torch.nn.Module):
    """The network of demo/classifier.keras. Its layers have other names, and its images have the channels first."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 8, 3)
        self.norm = torch.nn.BatchNorm2d(8, eps=1e-3, momentum=0.01)
        self.fc = torch.nn.Linear(8 * 3 * 3, 10)

    def forward(self, images):
        features = torch.nn.functional.max_pool2d(self.norm(self.conv(images)).relu(), 2)
        return self.fc(features.flatten(1))


def port(source, rules):
    module = Classifier().eval()
    report = tk.port(source, module, torch.rand(1, 3, 8, 8))
    print(report)
    report.save_rules(rules)
    return module


if __name__ == "__main__":
    port(*sys.argv[1:])
